from gputally_cli.main import main

main()
