"""Finds or starts the real server that the environment names."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "model.safetensors",
]
NONE_GIVEN = f"""No real model is given. Set one of these:
  TOOLWEAVE_REAL_URL   the address of a running llama-server, as in http://127.0.0.1:8080
  TOOLWEAVE_REAL_GGUF  a GGUF file; add TOOLWEAVE_REAL_TEMPLATE if its own chat template has no tools
  TOOLWEAVE_REAL_KIT   a folder with a converter, run as `to_gguf.py FOLDER OUT.gguf`, and a chat template,
                       tools.jinja; {MODEL} is downloaded and converted with them
The last two need llama.cpp's llama-server, on the PATH or named by LLAMA_SERVER."""


def convert(kit, folder):
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        sys.exit("Converting the model needs: pip install gguf numpy huggingface_hub")
    weights, gguf = snapshot_download(MODEL, allow_patterns=FILES), folder / "model.gguf"
    if subprocess.run([sys.executable, kit / "to_gguf.py", weights, gguf]).returncode:
        sys.exit(f"{kit / 'to_gguf.py'} failed. It may need: pip install gguf numpy")
    return gguf


def wait_until_ready(url, process, log):
    for _ in range(600):
        with contextlib.suppress(httpx.TransportError):
            if httpx.get(f"{url}/health").is_success:
                return
        if process.poll() is not None:
            break
        time.sleep(0.2)
    sys.exit(f"llama-server did not start:\n{log.read_text()[-2000:]}")


@contextlib.contextmanager
def real_server():
    """The server's address. A server that is started here is stopped at the end."""
    url, gguf, template, kit = (
        os.environ.get(f"TOOLWEAVE_REAL_{n}") for n in ("URL", "GGUF", "TEMPLATE", "KIT")
    )
    if url:
        yield url.rstrip("/").removesuffix("/v1")
        return
    if not (gguf or kit):
        sys.exit(NONE_GIVEN)
    program = shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))
    if not program:
        sys.exit("llama-server was not found. Install llama.cpp, and put it on the PATH or set LLAMA_SERVER.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        log, template = Path(folder, "server.log"), template or (kit and Path(kit, "tools.jinja"))
        command = [
            program,
            "-m",
            gguf or convert(Path(kit), Path(folder)),
            "--host",
            "127.0.0.1",
            "--port",
            port,
        ]
        command += ["--jinja", "-c", 4096, "-t", os.environ.get("TOOLWEAVE_REAL_THREADS", 2), "-np", 1]
        command += ["--chat-template-file", template] if template else []
        with (
            log.open("w") as output,
            subprocess.Popen(map(str, command), stdout=output, stderr=output) as process,
        ):
            try:
                wait_until_ready(url := f"http://127.0.0.1:{port}", process, log)
                yield url
            finally:
                process.terminate()
