"""gRPC's own server and client, with bytes for messages.

`serve ADDRESS` is the server. `call ADDRESS METHOD [NAME=VALUE...]` prints each message and then the status.
"""

import itertools
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

RUNS = itertools.count(1)


def late(_request, _context):
    time.sleep(3)
    yield b"late"


def die(_request, _context):
    yield b"first"
    time.sleep(1)
    os._exit(1)


def order(_request, context):
    context.send_initial_metadata(())
    if ("token", "stale") in context.invocation_metadata():
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token has expired")
    yield b"placed"


def run_out(_request, context):
    yield str(next(RUNS)).encode()
    if ("release", "true") in context.invocation_metadata():
        context.set_trailing_metadata([("steadfast-release-key", "true")])
    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no more")


def hang(_request, _context):
    print("hanging", flush=True)
    time.sleep(3600)
    yield b""


def serve(address):
    handlers = [late, die, order, run_out, hang]
    methods = {method.__name__: grpc.unary_stream_rpc_method_handler(method) for method in handlers}
    server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler("shop.Stock", methods)])
    server.add_insecure_port(address)
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


def call(address, method, *metadata):
    with grpc.insecure_channel(address) as channel:
        stream = channel.unary_stream(f"/shop.Stock/{method}")(b"", metadata=[pair.split("=") for pair in metadata])
        try:
            for message in stream:
                print(message.decode(), end=" ")
        except grpc.RpcError:
            pass
        print(stream.code().name, *(name for name, _ in stream.trailing_metadata() if "release" in name))


globals()[sys.argv[1]](*sys.argv[2:])
