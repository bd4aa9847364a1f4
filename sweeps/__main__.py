from graphter.cli.process import run_command


def main() -> None:
    run_command("sweeps.cli.main", "graphter-sweep")


if __name__ == "__main__":
    main()
