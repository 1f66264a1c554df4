"""Builds a munet topology (as JSON) under Mininet, until a line of input."""

import json
import os
import signal
import sys

from mininet.net import Mininet


def main(path: str) -> None:
    with open(path, encoding="utf-8") as file:
        nodes = json.load(file)["topology"]["nodes"]
    # Otherwise Mininet raises sysctls for the whole machine.
    Mininet.inited = True
    net = Mininet(controller=None)
    for node in nodes:
        net.addHost(node["name"], ip=None)
    for node in nodes:
        for cable in node["connections"]:
            if node["name"] < cable["to"]:
                net.addLink(
                    node["name"],
                    cable["to"],
                    intfName1=cable["name"],
                    intfName2=cable["remote-name"],
                )
    scripts = [net[node["name"]].popen(node["cmd"]) for node in nodes]
    sys.stdin.readline()
    for script in scripts:
        os.killpg(script.pid, signal.SIGKILL)
    net.stop()


if __name__ == "__main__":
    main(sys.argv[1])
