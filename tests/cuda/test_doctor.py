from gpuload import cli
from tests.cuda.conftest import READERS


def test_doctor_compares_the_gpu_with_the_cpu(capsys):
    status, report = cli.main(["doctor"]), capsys.readouterr().out
    assert status == 0, report
    assert report.count(" on cuda:0") == len(READERS)
