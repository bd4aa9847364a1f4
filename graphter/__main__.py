from graphter.cli.process import run_command


def main() -> None:
    run_command("graphter.cli.main", "graphter")


if __name__ == "__main__":
    main()
