"""`python -m gateway` is the `warmgate` command."""

from gateway.cli.main import main

main()
