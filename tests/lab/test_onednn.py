import copy

import pytest
import torch

from iclbook.lab.onednn import prefers_onednn, use_onednn


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(5,), (2, 5), (40, 5), (3, 7, 5), (0, 5)])
def test_outputs_and_gradients_are_those_of_the_plain_layers(shape, dtype):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.Linear(6, 4, bias=False)).to(dtype)
    fast = copy.deepcopy(plain)
    use_onednn(fast)
    # Laid out backwards, as attention leaves its output.
    inputs = torch.randn(shape[::-1], dtype=dtype).permute(*reversed(range(len(shape))))
    inputs.requires_grad_()
    results = []
    for model in (plain, fast):
        outputs = model(inputs)
        gradients = torch.autograd.grad(outputs.square().sum(), [inputs, *model.parameters()])
        results.append([outputs, *gradients])
    torch.testing.assert_close(*results)
    assert type(fast[0]) is not type(plain[0])


@pytest.mark.parametrize(
    ("processor", "capability", "prefers"),
    [
        ("Intel64 Family 6 Model 154 Stepping 3, GenuineIntel", "AVX512", False),
        ("AMD64 Family 25 Model 33 Stepping 0, AuthenticAMD", "AVX2", False),
        ("AMD64 Family 25 Model 97 Stepping 2, AuthenticAMD", "AVX512", True),
    ],
)
def test_it_is_for_amds_with_avx512_also_on_windows(monkeypatch, processor, capability, prefers):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: capability)
    with monkeypatch.context() as windows:
        windows.setattr("pathlib.Path.exists", lambda path: False)
        windows.setattr("platform.machine", lambda: "AMD64")
        windows.setattr("platform.processor", lambda: processor)
        windows.setattr("torch.backends.mkldnn.is_available", lambda: True)
        found = prefers_onednn(torch.device("cpu"))
    assert found == prefers
