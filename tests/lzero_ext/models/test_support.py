import pytest
import torch

from lzero_ext.models.support import Support


@pytest.mark.parametrize("limit", [0.01, 150, 1e6])
def test_values_survive_encoding_and_decoding(limit):
    support = Support(41)
    support.set_range(limit)
    values = torch.tensor([-1, -0.37, -1e-3, 0, 0.02, 0.999, 1]) * limit
    torch.testing.assert_close(support.decode(support.encode(values).log()), values, rtol=1e-4, atol=1e-7 * limit)
    assert support.decode(support.encode(torch.tensor([5 * limit])).log()).item() == pytest.approx(limit)


def test_a_mixture_of_values_decodes_to_their_mean():
    support = Support(41)
    support.set_range(150)
    mixture = torch.tensor([0.9, 0.1]) @ support.encode(torch.tensor([30.0, -100.0]))
    assert support.decode(mixture.log()).item() == pytest.approx(17, abs=1e-3)
