from hsidsl.cli import main

main()
