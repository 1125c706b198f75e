"""Editor support: a language server, and the descriptions that it shares with the manual."""
