"""The worker. Its state belongs to one event loop; boto3 and `def` handlers run on threads beside it."""
