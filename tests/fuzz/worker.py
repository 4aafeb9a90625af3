"""Keeps TFLM and LiteRT loaded from one network to the next: starting them costs more than all other checks."""

import multiprocessing
import os
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

from tinycc.validation.references import tflite, tflite_worker


def _silence():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _start():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence)


@contextmanager
def one_tflite_worker():
    pool = _start()

    def run(runtime, folder, seconds):
        nonlocal pool
        if error := pool.submit(tflite_worker.main, folder).exception(seconds):
            if isinstance(error, BrokenExecutor):
                pool = _start()
            return str(error)
        return "it aborted"

    try:
        with patch.object(tflite, "_run_worker", run):
            yield
    finally:
        pool.shutdown()
