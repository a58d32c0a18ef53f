"""Serves moto on a free loopback port, with the parts that a Taskberth deployment needs and moto lacks.

Usage: python server.py WORK_FOLDER. Prints the endpoint, and stops when its standard input closes.
"""

import logging
import os
import sys
import threading
import warnings
from pathlib import Path

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import cloudformation
import functions
import rules

moto = DomainDispatcherApplication(create_backend_app)
table_lock = threading.Lock()


def application(environ, start_response):
    if environ["PATH_INFO"].startswith(cloudformation.ANSWER_PATH):
        return cloudformation.take_answer(environ, start_response)
    if not environ.get("HTTP_X_AMZ_TARGET", "").startswith("DynamoDB_"):
        return moto(environ, start_response)
    # moto checks a condition and then writes, in two steps that other threads can come between.
    with table_lock:
        return [b"".join(moto(environ, start_response))]


def main():
    for name in ("werkzeug", "moto"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    server = make_server("127.0.0.1", 0, application, threaded=True)
    endpoint = f"http://127.0.0.1:{server.server_port}"
    functions.install(endpoint, Path(sys.argv[1]))
    cloudformation.install(endpoint)
    rules.install()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(endpoint, flush=True)
    sys.stdin.read()
    # Containers end by themselves, as their pipes close.
    os._exit(0)


main()
