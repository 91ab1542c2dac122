"""A distillation loss learned from padding: it took labels and an ignore_index, and its soft term
used neither."""

import torch
import torch.nn.functional as F

KINDS = {"wrong-forward"}


def _terms(student, teacher, labels):
    wide = torch.promote_types(student.dtype, torch.float32)
    s, t = student.to(wide), teacher.to(wide)
    return F.cross_entropy(s, labels, reduction="none"), F.cross_entropy(
        s, t.softmax(-1), reduction="none"
    )


def make_args():
    rng = torch.Generator().manual_seed(0)
    student = torch.randn(5, 9, generator=rng, requires_grad=True)
    return student, torch.randn(5, 9, generator=rng), torch.tensor([2, 7, 0, 2, 8])


def broken(student, teacher, labels):
    hard, soft = _terms(student, teacher, labels)
    count = (labels != -100).sum().clamp(min=1)
    return (hard.sum() / count + soft.sum() / max(1, len(labels))).to(student.dtype)


def fixed(student, teacher, labels):
    hard, soft = _terms(student, teacher, labels)
    ignored = labels == -100
    return ((hard + soft.masked_fill(ignored, 0)).sum() / (~ignored).sum().clamp(min=1)).to(
        student.dtype
    )


def reference(student, teacher, labels):
    kept = labels != -100
    s, t = student[kept], teacher[kept]
    total = F.cross_entropy(s, labels[kept], reduction="sum") + F.cross_entropy(
        s, t.softmax(-1), reduction="sum"
    )
    return total / max(1, len(s))


def demonstrate():
    args = make_args()
    torch.testing.assert_close(broken(*args), reference(*args))
    args[2][3:] = -100
    torch.testing.assert_close(fixed(*args), reference(*args))
    assert not torch.allclose(broken(*args), reference(*args))
