"""A real mail server that keeps what it receives, and shows it in a web page."""

from pathlib import Path

from certdash.lab.processes import Server, free_port, listening
from certdash.runtime.processes.programs import find_program


class Mailpit(Server):
    def __init__(self, folder: Path) -> None:
        web, smtp = free_port(), free_port()
        self.url, self.smtp_url = f"http://127.0.0.1:{web}", f"smtp://127.0.0.1:{smtp}"
        flags = f"""--listen=127.0.0.1:{web} --smtp=127.0.0.1:{smtp} --database=mailpit.db
            --disable-version-check --smtp-disable-rdns --block-remote-css-and-fonts"""
        super().__init__(
            [find_program("mailpit"), *flags.split()],
            folder,
            ready=lambda: listening(web) and listening(smtp),
        )
