"""Downloads a Hugging Face model and prints its directory, or prints the cause of the failure."""

import logging
import signal
import sys
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

FILE_PATTERNS = ["*.json", "*.jinja", "model*.safetensors"]


def download_model(repository: str) -> Path:
    # Unlike `snapshot_download`, this request has a timeout.
    huggingface_hub.hf_hub_download(repository, "config.json")
    directory = Path(huggingface_hub.snapshot_download(repository, allow_patterns=FILE_PATTERNS))
    if not any(directory.glob("model*.safetensors")):
        raise FileNotFoundError("no model*.safetensors file is available")
    return directory


def describe_error(error: BaseException) -> str:
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set and the model is not cached"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, errors.HfHubHTTPError):
            return f"the hub answered with HTTP status {cause.response.status_code}"
        cause = cause.__cause__
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "the hub is unreachable"
    return " ".join(str(error).split()) or type(error).__name__


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.disable()
    try:
        print(download_model(sys.argv[1]))
    # The client raises exceptions of several libraries, with no common base class.
    except Exception as error:
        print(describe_error(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
