"""Ends while a long poll of its client is under way. Usage: waiter.py QUEUE"""

import os
import sys
import threading

from taskberth import Client

with Client() as client:
    task = client.submit(sys.argv[1], "unserved")
    threading.Thread(target=task.result, daemon=True).start()
    os.read(0, 1)
