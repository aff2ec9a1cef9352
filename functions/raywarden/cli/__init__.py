"""The `raywarden` command, one file per subcommand."""
