"""Linux namespaces that keep a real kubelet away from the machine that runs the tests.

Inside them nothing outside can be reached, the kernel's settings and the control groups are
read-only, and every process ends with the first.
"""

import os
import shutil
import subprocess

from certdash.runtime.processes.supervisor import start_child
from tests.realnode import packages

NODE_IP, POD_NETWORK = "10.88.0.1", "10.88.0.0/24"
API_SERVER_IP = "10.96.0.1"  # that of the Service `kubernetes`
UNSHARE = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]
SCRATCH_NAME = "certdash-realnode"
SET_UP = f"""
    busybox=$1; shift
    for part in kernel vm fs; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
    for group in $(findmnt -nlo TARGET -t cgroup,cgroup2); do mount -o remount,bind,ro $group; done
    for folder in /run /var/lib /var/log /var/cache/ldconfig; do
        mount -t tmpfs {SCRATCH_NAME} $folder
    done
    # The kubelet creates the folders that the agent mounts, some of them in /etc.
    mkdir /run/etc /run/etc-work
    mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work /etc
    # The kubelet insists on writing these, so it gets private files in their place.
    for setting in kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys \\
            kernel/keys/root_maxbytes vm/overcommit_memory vm/panic_on_oom; do
        copy=$(mktemp -p /run); cat /proc/sys/$setting > $copy
        mount --bind $copy /proc/sys/$setting
    done
    mount --make-rshared /
    "$busybox" ip link set lo up
    "$busybox" ip link add pods type bridge
    # Else the bridge takes a pod's hardware address, and changes it when that pod ends.
    "$busybox" ip link set pods address 02:00:00:00:00:01
    "$busybox" ip address add {NODE_IP}/24 dev pods
    "$busybox" ip address add {API_SERVER_IP}/32 dev pods
    "$busybox" ip link set pods up
    "$busybox" ip route add default dev pods
    # The shell stays as process 1, to reap the processes that lose their parent.
    "$@"; exit
"""


def obstacle():
    """Why this machine cannot run the node, if it cannot."""
    if os.geteuid() != 0:
        return "The real node needs root."
    if not (shutil.which("apt-get") and shutil.which("unshare")):
        return "The real node needs Debian's apt-get and unshare."
    if refusal := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True).stderr:
        return f"The real node needs namespaces of its own ({refusal.strip()})."
    return ""


def run_isolated(command):
    """Returns its exit status. However this process ends, all that the command started ends too."""
    set_up = ["bash", "-ec", SET_UP, "set-up", packages.program("busybox")]
    return start_child([*UNSHARE, *set_up, *command]).wait()


def is_isolated():
    if not shutil.which("findmnt"):
        return False
    found = subprocess.run(["findmnt", "--source", SCRATCH_NAME], stdout=subprocess.DEVNULL)
    return found.returncode == 0
