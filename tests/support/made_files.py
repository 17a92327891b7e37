"""EDF, BDF and BrainVision files, put together byte by byte as their specifications say."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Signal:
    """`digital` has a row for each record."""

    label: str
    digital: np.ndarray
    unit: str = "uV"
    physical: tuple = (-3276.8, 3276.7)
    steps: tuple = (-32768, 32767)


def write_edf(path, signals, seconds=1, onsets=None, events=(), count=None):
    """EDF+ or BDF+ if the records have `onsets`. An event is its onset, duration and bytes."""
    is_bdf, records = path.suffix == ".bdf", len(signals[0].digital)
    width, letter = (3, "B") if is_bdf else (2, "E")
    parts = [
        each.digital.astype("<i4")[..., None].view(np.uint8)[..., :width].reshape(records, -1)
        for each in signals
    ]
    variant = "24BIT" if is_bdf else ""
    if onsets is not None:
        variant = f"{letter}DF+{'C' if np.allclose(np.diff(onsets), seconds) else 'D'}"
        texts = [b"+%.4f\x14\x14\0" % onset for onset in onsets]
        for onset, duration, text in events:
            record = max(np.searchsorted(onsets, onset, side="right") - 1, 0)
            texts[record] += b"%+.4f\x15%.4f\x14%s\x14\0" % (onset, duration, text)
        room = 6 * (max(map(len, texts)) // 6 + 1)
        parts.append(np.array([list(text.ljust(room, b"\0")) for text in texts], np.uint8))
        signals = [*signals, Signal(f"{letter}DF Annotations", np.zeros((1, room // width)), "")]

    def fields(size, *values):
        return b"".join(str(value).encode("latin-1").ljust(size) for value in values)

    header = b"\xffBIOSEMI" if is_bdf else fields(8, 0)
    header += fields(80, "P-7 F 02-MAY-1951 Ann_Lee", "Startdate 01-JAN-2020 STUDY LAB AMPLIFIER")
    header += fields(8, "01.01.20", "10.00.00", 256 * (len(signals) + 1)) + fields(44, variant)
    header += fields(8, count or records, seconds) + fields(4, len(signals))
    header += fields(16, *(each.label for each in signals))
    header += fields(80, *["AgAgCl electrode"] * len(signals))
    header += fields(8, *(each.unit for each in signals))
    for name in ("physical", "steps"):
        header += fields(8, *(getattr(each, name)[end] for end in (0, 1) for each in signals))
    header += fields(80, *["HP:0.1Hz LP:45Hz N:50Hz"] * len(signals))
    header += fields(8, *(each.digital.shape[1] for each in signals))
    path.write_bytes(header + fields(32, *[""] * len(signals)) + np.hstack(parts).tobytes())
    return path


def write_brainvision(path, stored, markers=(), by_channel=False, encoding="utf-8"):
    """`stored` is `(n, m)`, in steps of 0.5 µV at 100 Hz. Doubles are written as text."""
    binary = {"int16": "INT_16", "int32": "INT_32", "float32": "IEEE_FLOAT_32"}
    common = f"[Common Infos]\nCodepage={'UTF-8' if encoding == 'utf-8' else 'ANSI'}\n"
    common += f"DataFile={path.stem}.eeg\n"
    header = f"Brain Vision Data Exchange Header File Version 1.0\n{common}"
    header += f"MarkerFile={path.stem}.vmrk\nNumberOfChannels={stored.shape[1]}\n"
    header += f"DataPoints={len(stored)}\nSamplingInterval=10000\n"
    header += f"DataOrientation={'VECTORIZED' if by_channel else 'MULTIPLEXED'}\n"
    if stored.dtype.name in binary:
        header += f"DataFormat=BINARY\n[Binary Infos]\nBinaryFormat={binary[stored.dtype.name]}\n"
        path.with_suffix(".eeg").write_bytes(stored.tobytes("F" if by_channel else "C"))
    else:
        header += "DataFormat=ASCII\n[ASCII Infos]\nDecimalSymbol=.\nSkipLines=0\nSkipColumns=0\n"
        np.savetxt(path.with_suffix(".eeg"), stored, "%.15g")
    header += "[Channel Infos]\n"
    header += "".join(f"Ch{j + 1}=E{j},Cz,0.5,µV\n" for j in range(stored.shape[1]))
    path.write_text(header + "[Comment]\nRoom 4, Müller\n", encoding)
    text = f"Brain Vision Data Exchange Marker File, Version 1.0\n{common}[Marker Infos]\n"
    text += "".join(f"Mk{i + 1}={marker}\n" for i, marker in enumerate(markers))
    path.with_suffix(".vmrk").write_text(text, encoding)
    return path
