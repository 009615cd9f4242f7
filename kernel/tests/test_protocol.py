"""What Jupyter's messaging specification asks for, beyond `jupyter_kernel_test`."""

import nbformat
import zmq
from driver import TIMEOUT, Execution, Kernel, wait_until


def send(kernel, channel, kind, **content):
    message = kernel.client.session.msg(kind, content)
    channel.send(message)
    return Execution(message["header"]["msg_id"])


def states(execution):
    return [content["execution_state"] for content in execution.of("status")]


def test_an_error_is_saved_as_a_valid_output(kernel):
    (error,) = kernel.fail("nope").of("error")
    nbformat.validate({"output_type": "error", **error}, "error", version=4, version_minor=5)


def test_a_result_always_has_plain_text(kernel):
    done = kernel.run(r'println!("EVCXR_BEGIN_CONTENT text/html\n<b>a</b>\nEVCXR_END_CONTENT");')
    assert done.of("execute_result")[0]["data"] == {
        "text/html": "<b>a</b>",
        "text/plain": "<text/html>",
    }


def test_a_silent_execution_takes_no_number(kernel):
    kernel.run("let quiet = 1;", silent=True)
    failed = kernel.fail("let loud: u8 = ();")
    assert f"cell {failed.reply['execution_count']}:1:16" in failed.report


def test_the_control_socket_answers_beside_a_cell_and_leaves_the_kernel_busy(kernel):
    cell = kernel.follow(kernel.begin("!echo begun; sleep 999"), until=Execution.printed)
    info = kernel.follow(send(kernel, kernel.client.control_channel, "kernel_info_request"))
    assert states(info) == ["busy", "idle"]
    assert kernel.client.get_control_msg(timeout=TIMEOUT)["content"]["status"] == "ok"
    kernel.follow(cell, until=lambda it: states(it) == ["busy", "busy"])
    kernel.interrupt(cell)


def test_a_message_that_comes_again_is_ignored(kernel):
    message = kernel.client.session.msg("execute_request", {"code": "!echo once >> log"})
    kernel.client.shell_channel.send(message)
    kernel.client.shell_channel.send(message)
    assert kernel.run("!cat log").printed() == "once\n"


def test_the_heartbeat_is_echoed(kernel):
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.linger, socket.rcvtimeo = 0, 60_000
        socket.connect(f"tcp://{kernel.manager.ip}:{kernel.manager.hb_port}")
        socket.send(b"are you there")
        assert socket.recv_multipart() == [b"are you there"]


def test_a_shutdown_through_the_shell_is_answered_and_published(tmp_path):
    with Kernel(tmp_path) as kernel:
        request = send(kernel, kernel.client.shell_channel, "shutdown_request", restart=True)
        kernel.finish(request)
        assert request.reply == {"status": "ok", "restart": True}
        assert request.of("shutdown_reply") == [request.reply]
        wait_until(lambda: not kernel.manager.is_alive())
