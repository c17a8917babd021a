"""Checks webhooks with the Standard Webhooks library, and prints for each secret how many it verifies.

The arguments are a file with a JSON list of [headers, body], and then the secrets.
"""

import json
import pathlib
import sys

from standardwebhooks import Webhook, WebhookVerificationError


def verifies(secret, headers, body):
    try:
        Webhook(secret).verify(body, headers)
    except WebhookVerificationError:
        return False
    return True


requests = json.loads(pathlib.Path(sys.argv[1]).read_text())
print(*(sum(verifies(secret, headers, body) for headers, body in requests) for secret in sys.argv[2:]))
