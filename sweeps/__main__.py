from sweeps.cli.main import app

app(prog_name="graphter-sweep")
