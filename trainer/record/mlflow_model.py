"""The `MLmodel` file by which MLflow loads an exported model, and the parameters that it passes on."""

import json
import platform
from typing import Any

STORY_PARAMETERS = {
    "seed": "long",
    "top_p": "double",
    "temperature": "double",
    "max_tokens": "long",
    "batch": "long",
    "raw": "boolean",
    "rules": "string",
    "n": "long",
    "beginning": "string",
    "sentences": "long",
}
TRANSLATION_PARAMETERS = {
    "end_penalty": "double",
    "max_iterations": "long",
    "skip_finished": "boolean",
    "batch_tokens": "long",
    "beam": "long",
    "length_penalty": "double",
    "context": "long",
}


def mlflow_description() -> dict[str, Any]:
    """MLflow drops a parameter that the signature lacks, and tells only its own log.

    So every model names those of all kinds, and refuses the ones that it does not take. Their defaults are
    null, which leaves the settings to `longloom.json`.
    """
    parameters = [
        {"name": name, "type": kind, "default": None, "shape": None}
        for name, kind in (STORY_PARAMETERS | TRANSLATION_PARAMETERS).items()
    ]
    texts = [{"type": "string", "required": True}]
    flavour = {"loader_module": "longloom.pyfunc", "python_version": platform.python_version()}
    return {
        "flavors": {"python_function": flavour},
        "signature": {"inputs": json.dumps(texts), "outputs": None, "params": json.dumps(parameters)},
    }
