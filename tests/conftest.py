import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, which the subprocesses that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests' kernels on an NVIDIA GPU")


@pytest.fixture
def project(tmp_path, request):
    from tests.support.gpu import GpuProject
    from tests.support.project import Project

    uses_gpu = request.config.getoption("gpu") or request.node.get_closest_marker("gpu")
    return GpuProject(tmp_path) if uses_gpu else Project(tmp_path)
