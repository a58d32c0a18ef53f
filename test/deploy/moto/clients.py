import threading
from functools import cache

import boto3

CREDENTIALS = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
_session_lock = threading.Lock()


@cache
def client(endpoint, service, region):
    """A boto3 client of this very server."""
    with _session_lock:
        return boto3.client(service, endpoint_url=endpoint, region_name=region, **CREDENTIALS)
