"""The resource types that moto's CloudFormation skips or gets wrong."""

import json
import uuid
from contextlib import suppress

from botocore.exceptions import ClientError
from moto.awslambda.models import lambda_backends
from moto.cloudformation import parsing
from moto.dynamodb.models import Table, dynamodb_backends
from moto.events.models import EventBus
from moto.s3.models import FakeBucket, s3_backends

from clients import client

ANSWER_PATH = "/custom-resource-answers/"
answers = {}


def take_answer(environ, start_response):
    """The ResponseURL of a custom resource."""
    answers[environ["PATH_INFO"]] = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    start_response("200 OK", [("Content-Length", "0")])
    return []


class Resource:
    """What moto's CloudFormation asks of a model. A subclass says how to `put` and `delete` itself."""

    endpoint = None

    def __init__(self, name, account, region):
        self.physical_resource_id, self.account, self.region = name, account, region

    @classmethod
    def create_from_cloudformation_json(cls, name, definition, account_id, region_name, **_):
        resource = cls(name, account_id, region_name)
        resource.put(definition["Properties"], "Create")
        return resource

    @classmethod
    def update_from_cloudformation_json(cls, original_resource, cloudformation_json, **_):
        original_resource.put(cloudformation_json["Properties"], "Update")
        return original_resource

    def is_created(self):
        return True

    def api(self, service):
        return client(self.endpoint, service, self.region)


class Alarm(Resource):
    def put(self, properties, _):
        self.physical_resource_id = properties["AlarmName"]
        self.api("cloudwatch").put_metric_alarm(**properties)

    def get_cfn_attribute(self, _):
        return f"arn:aws:cloudwatch:{self.region}:{self.account}:alarm:{self.physical_resource_id}"

    def delete(self, *_):
        self.api("cloudwatch").delete_alarms(AlarmNames=[self.physical_resource_id])


class Dashboard(Resource):
    def put(self, properties, _):
        self.physical_resource_id = properties["DashboardName"]
        self.api("cloudwatch").put_dashboard(**properties)

    def delete(self, *_):
        self.api("cloudwatch").delete_dashboards(DashboardNames=[self.physical_resource_id])


class Schedule(Resource):
    """Recorded, and never fired."""

    def put(self, properties, request_type):
        scheduler = self.api("scheduler")
        write = scheduler.create_schedule if request_type == "Create" else scheduler.update_schedule
        self.name = self.physical_resource_id[-64:]
        write(Name=self.name, **properties)

    def delete(self, *_):
        self.api("scheduler").delete_schedule(Name=self.name)


class Alias(Resource):
    def put(self, properties, request_type):
        functions = self.api("lambda")
        write = functions.create_alias if request_type == "Create" else functions.update_alias
        self.physical_resource_id = write(**properties)["AliasArn"]
        self.key = {name: properties[name] for name in ("FunctionName", "Name")}

    def delete(self, *_):
        # moto deletes resources in no order, and a function takes its aliases along.
        with suppress(ClientError):
            self.api("lambda").delete_alias(**self.key)


create_bare_table = Table.create_from_cloudformation_json


def create_table(name, definition, account_id, region_name, **others):
    """moto leaves out a table's TTL and its point-in-time recovery."""
    table = create_bare_table(name, definition, account_id, region_name, **others)
    properties, backend = definition["Properties"], dynamodb_backends[account_id][region_name]
    if expiry := properties.get("TimeToLiveSpecification"):
        backend.update_time_to_live(table.name, expiry)
    if recovery := properties.get("PointInTimeRecoverySpecification"):
        backend.update_continuous_backups(table.name, recovery)
    return table


def update_table(original_resource, cloudformation_json, **_):
    """moto forgets a table whose properties have changed. Whether AWS would replace it is judged by replacements.ts."""
    is_protected = cloudformation_json["Properties"].get("DeletionProtectionEnabled", False)
    original_resource.deletion_protection_enabled = is_protected
    return original_resource


def delete_bucket(bucket, account_id, _region):
    """moto passes over a bucket that is not empty, where CloudFormation fails."""
    if not s3_backends[account_id][bucket.partition].delete_bucket(bucket.name):
        raise RuntimeError(f"The bucket {bucket.name} is not empty.")


class Custom(Resource):
    """Invokes the deployed function, and fails unless it answers SUCCESS at its ResponseURL."""

    def put(self, properties, request_type):
        self.properties = properties
        # Kept, since moto deletes resources in no order.
        self.function = lambda_backends[self.account][self.region].get_function(properties["ServiceToken"])
        self.request(request_type)

    def delete(self, *_):
        self.request("Delete")

    def request(self, request_type):
        ids = {"StackId": "stack", "RequestId": str(uuid.uuid4()), "LogicalResourceId": "resource"}
        path = ANSWER_PATH + ids["RequestId"]
        event = {**ids, "RequestType": request_type, "ResponseURL": self.endpoint + path}
        if request_type != "Create":
            event["PhysicalResourceId"] = self.physical_resource_id
        self.function._invoke_lambda({**event, "ResourceProperties": self.properties})
        answer = answers.get(path, {})
        if not {**ids, "Status": "SUCCESS"}.items() <= answer.items():
            raise RuntimeError(f"A custom resource's {request_type} was answered with {answer}")
        self.physical_resource_id = answer["PhysicalResourceId"]


def install(endpoint):
    Resource.endpoint = endpoint
    added = {
        "AWS::CloudWatch::Alarm": Alarm,
        "AWS::CloudWatch::Dashboard": Dashboard,
        "AWS::Lambda::Alias": Alias,
        "AWS::Scheduler::Schedule": Schedule,
    }
    stock = parsing.resource_class_from_type
    parsing.resource_class_from_type = lambda kind: added.get(kind) or stock(kind)
    parsing.CustomModel = Custom
    Table.create_from_cloudformation_json = staticmethod(create_table)
    Table.update_from_cloudformation_json = staticmethod(update_table)
    FakeBucket.delete = delete_bucket
    # A bus's Ref is its name.
    EventBus.physical_resource_id = property(lambda bus: bus.name)
