"""The command line. Each command is a module with `async def main(arguments) -> int`."""
