from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from tpuline.cli.arguments import EXPORT_HELP
from tpuline.cli.terminal import Terminal


def serve(
    terminal: Terminal,
    export: Annotated[str, Argument(metavar="EXPORT", envvar="AIP_STORAGE_URI", help=EXPORT_HELP)],
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 lets other machines connect.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(min=0, max=65535, envvar="AIP_HTTP_PORT", help="Default: 8080. 0 picks a free one."),
    ] = None,
) -> None:
    """Serve an exported model over HTTP. Given a spec, it follows the champion."""
    with suppress(KeyboardInterrupt):  # SIGTERM raises it too.
        from tpuline.cli.tf_logs import redirect_tf_logs
        from tpuline.serving.server import Server
        from tpuline.specs import InvalidInputError
        from tpuline.specs.serving import HEALTH_ROUTE, PORT, PREDICT_ROUTE

        if not host:  # An unset shell variable gives this. A socket would listen on every address.
            raise InvalidInputError("--host is empty. Give an address, such as 127.0.0.1.")
        with Server(host, PORT if port is None else port) as server:
            with redirect_tf_logs(terminal):
                task = server.load(export)
            routes = f"POST {PREDICT_ROUTE}, GET {HEALTH_ROUTE}"
            terminal.say(f"Serving {task} at {server.url}: {routes}. Ctrl-C stops it.")
            terminal.emit({"url": server.url, "task": task})
            server.wait(terminal.notify)
