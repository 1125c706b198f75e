"""The name under which programs from hsidsl 0.2.0 look for `processes`."""

from hsidsl.runtime.outdated import refuse_outdated_program

refuse_outdated_program()
