"""CPU time and peak memory of `nica clean` on six minutes and on an hour of 64 channels at 1 kHz.

Give suffixes, such as `.edf .fif`, to try other EEG formats than EDF. It needs 4 GB in TMPDIR.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RATE, CHANNELS = 1000, 64
MINUTES = (6, 60)
FITTED_ROWS = 20_000


def write(path: Path, minutes: int) -> None:
    """One minute of mixed sources, one of them blinks, over and over. `EOG` follows the blinks."""
    import mne  # Here, since a child's peak starts at its parent's.
    import numpy as np

    from nica_lightning.io.signals import read_channels, write_channels
    from nica_lightning.io.signals.raw import unloaded_raw

    rng, rows = np.random.default_rng(0), np.arange(60 * RATE)
    sources = rng.laplace(size=(len(rows), CHANNELS - 1))
    sources[:, 0] += 30 * np.exp(-(((rows % (3 * RATE) - RATE) / 60) ** 2))
    scalp = sources @ rng.normal(size=(CHANNELS - 1, CHANNELS - 1))
    minute = 2e-6 * np.column_stack([scalp, sources[:, 0]])
    info = mne.create_info([*(f"E{j}" for j in range(1, CHANNELS)), "EOG"], RATE, "eeg")

    def read(span: slice) -> np.ndarray:
        return minute[np.arange(span.start, span.stop) % len(minute)]

    raw = unloaded_raw(info, minutes * len(minute), read, orig_format="single")
    write_channels(read_channels(raw), path)


def made(path: Path, minutes: int) -> Path:
    process = multiprocessing.Process(target=write, args=(path, minutes))
    process.start()
    process.join()
    return path


def nica(*args: object) -> tuple[float, float]:
    """A command's CPU seconds and peak gigabytes."""
    command = [sys.executable, "-m", "nica_lightning", *map(str, args)]
    _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"nica {args[0]} failed.")
    return used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9  # kilobytes on Linux


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run, short = Path(folder, "run"), made(Path(folder, "short.edf"), 1)
        data = ["--data.path", short, "--data.max_rows", FITTED_ROWS]
        quick = ["--model.prior", "logistic", "--trainer.enable_progress_bar", "false"]
        nica("fit", "--config", "eeg.yaml", *data, *quick, "--run_dir", run)
        for suffix in sys.argv[1:] or [".edf"]:
            times = []
            for minutes in MINUTES:
                with tempfile.TemporaryDirectory() as files:
                    source = made(Path(files, f"in{suffix}"), minutes)
                    output = ["--output", Path(files, f"out{suffix}")]
                    seconds, peak = nica("clean", run, source, "--drop_like", "EOG", *output)
                times.append(seconds)
                print(f"{suffix:<6}{minutes:3} min {seconds:6.1f} s {peak:5.2f} GB", flush=True)
            print(f"{suffix:<6}ten times the length takes {times[1] / times[0]:.1f} times as long")
