"""Calls the URL given with a client library that people use, and prints what came of it."""

import sys


def stripe_sdk(url):
    import stripe

    client = stripe.StripeClient("sk_test_0", base_addresses={"api": url}, max_network_retries=2)
    try:
        client.v1.customers.retrieve("cus_1")
    except stripe.APIError as error:
        print(error.http_status)


def upload_twice(url):
    import requests

    headers = {"Idempotency-Key": "upload", "X-Account-Id": "7"}
    for content in [b"a scan", b"a scan", b"another scan"]:
        answer = requests.post(url, headers=headers, data={"note": "hi"}, files={"file": ("scan.png", content)})
        print(answer.status_code, answer.headers.get("Idempotent-Replayed", "first"))


def follow(url):
    import requests

    answer = requests.post(url, headers={"Idempotency-Key": "order", "X-Account-Id": "7"}, data=b"hat")
    print(answer.status_code, answer.url, answer.text)


def write_then_read(url):
    import urllib.error
    import urllib.request

    request = urllib.request.Request(url, b"0" * (30 << 20), {"Idempotency-Key": "large", "X-Account-Id": "7"})
    try:
        urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        print(error.code)


globals()[sys.argv[1]](sys.argv[2])
