"""Both sides of the gap, on one machine: `python demo.py WORK_FOLDER`.

Run it with the Python that sealift is installed in. That Python only types the commands and asks the question.
"""

import json
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests
from pyroute2 import IPRoute

from sealift_runtime.disk import remove_tree

RECIPE = Path(__file__).with_name("recipe.yaml").resolve()
ISOLATE = ["unshare", "--user", "--map-root-user", "--net"]
AGENT = "http://127.0.0.1:8000"
QUESTION = "What is the capital of France?"


def show(*command: str | Path) -> list[str]:
    words = [str(word) for word in command]
    print(f"\n$ {shlex.join(words).replace(f'{Path(sys.executable).parent}/', '')}", flush=True)
    return words


def staging(work: Path) -> None:
    print("== Staging. The first build compiles llama.cpp, which takes about 5 minutes on 2 cores.")
    sealift = Path(sys.executable).with_name("sealift")
    remove_tree(work / "hello-demo")
    (work := work / "hello-demo").mkdir(parents=True)
    for arguments in (
        ["keygen", "demo", "--no-passphrase"],
        ["lock", str(RECIPE)],
        ["build", str(RECIPE), "--key", "keys/demo.key", "-o", "hello.tar.gz"],
        ["runtime", "-o", "runtime"],
    ):
        subprocess.run(show(sealift, *arguments), cwd=work, check=True)

    isolated = subprocess.run(["sh", "-c", shlex.join([*ISOLATE, "true"])], capture_output=True).returncode == 0
    if not isolated:
        print("\nThis machine does not allow namespaces, so the rest runs with its network in reach.")
    far_side_command = [sys.executable, str(Path(__file__).resolve()), "--isolated" if isolated else "--connected"]
    subprocess.run(ISOLATE * isolated + far_side_command, cwd=work, check=True)


def far_side(isolated: bool) -> None:
    if isolated:
        with IPRoute() as routes:
            routes.link("set", index=1, state="up")
    interfaces = ", ".join(name for _, name in socket.if_nameindex())
    print(f"\n== Across the gap. Network interfaces: {interfaces}. HOME is empty, and so is PATH's one folder.")
    (empty := Path("empty").resolve()).mkdir()
    bare, runtime = {"HOME": str(empty), "PATH": str(empty)}, "runtime/sealift-runtime"
    subprocess.run(show(runtime, "verify", "hello.tar.gz", "--trust", "keys/demo.pub"), env=bare, check=True)
    install = show(runtime, "install", "hello.tar.gz", "--root", "hello", "--trust", "keys/demo.pub")
    subprocess.run(install, env=bare, check=True)
    config = Path("hello/current/config.yaml")
    add_user = show("hello/current/env/bin/sealift-agent", "user", "add", "demo", "--role", "user", "--config", config)
    token = subprocess.check_output(add_user, env=bare, text=True).strip()

    with subprocess.Popen(show(runtime, "start", "--root", "hello"), env=bare) as agent:
        try:
            ask(agent, token)
        finally:
            agent.terminate()

    print("\n== Someone edits the config.")
    config.chmod(0o644)
    config.write_text(config.read_text() + "host: 0.0.0.0\n")
    status = subprocess.run(show(runtime, "start", "--root", "hello"), env=bare, timeout=60).returncode
    if status != 3:
        sys.exit(f"expected the start to be refused with status 3, found {status}")
    print("\nThe start was refused with status 3. The demo is done.")


def ask(agent: subprocess.Popen[bytes], token: str) -> None:
    http = requests.Session()
    http.trust_env = False
    deadline = time.monotonic() + 120
    while agent.poll() is None and time.monotonic() < deadline:
        try:
            if http.get(f"{AGENT}/health", timeout=5).ok:
                break
        except requests.ConnectionError:
            pass
        time.sleep(0.2)
    else:
        sys.exit("the agent did not become healthy")
    print(f"\nPOST /invoke {json.dumps({'input': QUESTION})}")
    headers = {"Authorization": f"Bearer {token}"}
    response = http.post(f"{AGENT}/invoke", json={"input": QUESTION}, headers=headers, timeout=120)
    response.raise_for_status()
    print(f"The model answers: {response.json()['result']}", flush=True)


if __name__ == "__main__":
    try:
        if sys.argv[1] in ("--isolated", "--connected"):
            far_side(sys.argv[1] == "--isolated")
        else:
            staging(Path(sys.argv[1]).resolve())
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
