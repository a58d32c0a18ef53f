"""Lets an EventBridge rule target an SNS topic. The matching and the input transformer are moto's own."""

import json

from moto.events.models import Rule
from moto.events.utils import EventTemplateParser
from moto.sns.models import sns_backends


def install():
    send_to_other_targets = Rule.send_to_targets

    def send_to_targets(rule, event, transform_input=True):
        topics = [target for target in rule.targets if target["Arn"].startswith("arn:aws:sns:")]
        if not topics:
            send_to_other_targets(rule, event, transform_input)
            return
        for target in topics if rule.event_pattern.matches_event(event) else []:
            transformer = target["InputTransformer"]
            value = EventTemplateParser.parse(transformer["InputTemplate"], transformer["InputPathsMap"], event)
            sns = sns_backends[rule.account_id][rule.region_name]
            sns.publish(json.dumps(value), arn=target["Arn"], phone_number=None)

    Rule.send_to_targets = send_to_targets
