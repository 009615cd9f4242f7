"""Jupyter's own tests of a kernel."""

import jupyter_kernel_test
from driver import TIMEOUT

jupyter_kernel_test.TIMEOUT = TIMEOUT


class Conformance(jupyter_kernel_test.KernelTests):
    kernel_name = "kale-rs"
    language_name = "rust"
    file_extension = ".rs"
    code_hello_world = 'println!("hello, world");'
    code_stderr = 'eprintln!("oh");'
    completion_samples = ({"text": "std::collections::BTreeM", "matches": {"BTreeMap"}},)
    complete_code_samples = ("1 + 1", "let x = 1;", "fn f() {}", ":dep regex\nlet x = 1;", "")
    incomplete_code_samples = ("fn f() {", "let x = ", 'let s = "a', "let v = vec![1,")
    invalid_code_samples = ("let = 7;", "f())")
    code_generate_error = 'panic!("no");'
    code_execute_result = ({"code": "6 * 7", "result": "42"}, {"code": '"a"', "result": '"a"'})
    code_display_data = (
        {
            "code": r'println!("EVCXR_BEGIN_CONTENT text/html\n<b>a</b>\nEVCXR_END_CONTENT\n");',
            "mime": "text/html",
        },
    )
    code_history_pattern = "6 ? *"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "String"

    def execute_helper(self, code, timeout=TIMEOUT, **options):
        return super().execute_helper(code, timeout=timeout, **options)
