from relay.cli import app

app(prog_name="relay")
