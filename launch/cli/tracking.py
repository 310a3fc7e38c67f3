"""The `ui` and `sync` commands."""

import socket
from typing import TYPE_CHECKING, Annotated

import typer

from longloom.errors import InputError
from longloom.launch.cli.output import JsonFlag, print_json, results
from longloom.progress import notices, waiting
from longloom.redaction import public

if TYPE_CHECKING:
    from longloom.trainer.run_folder import RunFolder


def _run_folder(path: str) -> "RunFolder":
    from longloom.storage.locations import absolute
    from longloom.trainer.run_folder import RunFolder

    run = RunFolder(absolute(path))
    if not run.identity.exists():
        raise InputError(f"{path} is no run folder: it has no {run.identity.name}. Give a run's out.")
    return run


def ui(
    run: Annotated[str | None, typer.Argument(help="A run folder, whose store is opened.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    as_json: JsonFlag = False,
) -> None:
    """Serve MLflow's pages on loopback, until Ctrl-C."""
    with waiting("Loading the libraries"):
        from longloom.launch.tracking import store

    uri = store.tracking_uri(_run_folder(run) if run else None)
    served = uri.startswith(("http://", "https://"))
    if not served:
        store.check_store_exists(uri)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
            ) from None
    url = public(uri) if served else f"http://127.0.0.1:{port}"
    if as_json:
        print_json({"url": url})
    else:
        results.print(f"MLflow's pages are at {url}")
    if not served:
        notices.print("The server takes some seconds to start. Ctrl-C ends it.")
        store.serve(uri, port)


def sync(run: Annotated[str, typer.Argument(help="A run folder.")], as_json: JsonFlag = False) -> None:
    """Send MLflow whatever it lacks of a run, as after its server was down."""
    with waiting("Updating MLflow"):
        from longloom.launch.tracking.mirror import Mirror
        from longloom.trainer.recipe_files import stored_recipe

        folder = _run_folder(run)
        recipe = stored_recipe(folder)
        with folder.lease("driver"):
            mirror = Mirror(folder, recipe.tracking.experiment)
            mirror.sync("FINISHED" if folder.has_ended(recipe) else "KILLED")
    if as_json:
        print_json({"mlflow_run": mirror.run_id})
    else:
        results.print(f"Run {mirror.run_id} in {public(mirror.uri)} is up to date.", soft_wrap=True)
