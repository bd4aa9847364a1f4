from graphter.cli.main import app

app(prog_name="graphter")
