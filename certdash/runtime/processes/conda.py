"""Installs one conda-forge package. Run by programs.py as: SPEC PREFIX CACHE."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler

LONGEST_CAUSE = 200


async def install(spec: str, prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        [os.environ.get("CERTDASH_CONDA_CHANNEL") or "conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)


def main(spec: str, prefix: str, cache: str) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(install(spec, Path(prefix), Path(cache)))
    except Exception as error:  # rattler's errors share no narrower base
        print(" ".join(str(error).split())[:LONGEST_CAUSE], flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads can crash an interpreter that is shutting down, so skip that.
    os._exit(main(*sys.argv[1:]))
