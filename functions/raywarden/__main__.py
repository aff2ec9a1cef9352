from raywarden.cli.main import main

main(prog_name="raywarden")
