import pytest

from tpuline.specs.addresses import TableAddress


def test_a_tables_options_replace_the_defaults():
    address = TableAddress.parse("bigtable://example.com:p/i/t?train_prefix=a%26b&column_family=f")
    assert address == TableAddress("example.com:p", "i", "t", "f", train_prefix="a&b")


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("bigtable://instance/table", "PROJECT/INSTANCE/TABLE"),
        ("bigtable://p/i/t?trainprefix=a", "Did you mean 'train_prefix'"),
        ("bigtable://p/i/t?eval_prefix=", "is empty"),
        ("bigtable://p/i/t?train_prefix=t", "in two splits"),
    ],
)
def test_a_wrong_address_says_what_to_write(address, words):
    with pytest.raises(ValueError, match=words):
        TableAddress.parse(address)
