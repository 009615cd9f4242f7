"""Starting `kale-rs`: always from a list of arguments, and never through a shell."""

import asyncio
import contextlib
import os
from asyncio.subprocess import DEVNULL, PIPE, Process
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

# A timeout in seconds, longer than `cancel` waits for a run to stop.
TIMEOUT = 120


class Refusal(Exception):
    """A failed request, with its HTTP status and error message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Command:
    def __init__(self, configured: str, kernels: KernelSpecManager) -> None:
        self.configured = configured
        self.kernels = kernels

    def path(self) -> str:
        """The command's path, looked up each time so that `kale-rs install` needs no restart."""
        if self.configured:
            return self.configured
        with contextlib.suppress(NoSuchKernel, KeyError):
            kernel = self.kernels.get_kernel_spec("kale-rs")
            # The wheel cannot know its prefix, so its path is relative.
            return str(Path(kernel.resource_dir, kernel.metadata["kale_rs"]["command"]))
        return "kale-rs"

    async def start(self, folder: Path, *arguments: str, stdin: int = DEVNULL) -> Process:
        path = self.path()
        try:
            return await asyncio.create_subprocess_exec(
                path,
                *arguments,
                cwd=folder,
                env={**os.environ, "CLICOLOR_FORCE": "0"},
                stdin=stdin,
                stdout=PIPE,
                stderr=PIPE,
                # Ctrl-C at the server's terminal only prompts, so must not reach this process.
                start_new_session=True,
            )
        except ValueError as error:
            raise Refusal(400, f"a value cannot be passed to kale-rs: {error}") from error
        except OSError as error:
            advice = "run `kale-rs install` again, or set KaleRs.command"
            raise Refusal(503, f"{path} cannot be started: {error.strerror}; {advice}") from error

    async def ask(
        self, folder: Path, *arguments: str, text: str = "", limit: float | None = TIMEOUT
    ) -> bytes:
        """The command's standard output. A failed command raises only if that output is empty."""
        process = await self.start(folder, *arguments, stdin=PIPE)
        try:
            talk = process.communicate(text.encode(errors="replace"))
            answer, complaint = await asyncio.wait_for(talk, limit)
        except asyncio.TimeoutError as error:  # noqa: UP041 (another class before Python 3.11)
            raise Refusal(504, f"kale-rs has not answered in {limit} s") from error
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        if process.returncode != 0 and not answer:
            raise Refusal(422, cause(process, complaint))
        return answer


def cause(process: Process, complaint: bytes) -> str:
    text = complaint.decode(errors="replace").strip().removeprefix("error: ")
    return text or f"kale-rs ended with status {process.returncode}"
