import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.framework.declaring.key_values import parse_key_values


@given(
    st.lists(st.tuples(st.text("ab.[]0", min_size=1), st.text("xy=/-.1", min_size=1))),
    st.sampled_from([";", ";;", " ; ", ";\n"]),
)
def test_empty_items_are_skipped_and_the_last_value_wins(pairs, separator):
    assert parse_key_values("".join(f"{key} = {value}{separator}" for key, value in pairs)) == dict(pairs)


@given(st.text("a.=; \n"))
def test_any_text_is_parsed_or_refused_by_name(text):
    try:
        values = parse_key_values(text)
    except UserError as error:
        assert str(error).startswith("Illegal command-line key/value string: ")
    else:
        assert all(key and value for key, value in values.items())


@pytest.mark.parametrize("item", ["A.b", "=1", "A.b="])
def test_an_item_needs_a_key_and_a_value(item):
    with pytest.raises(UserError, match=item):
        parse_key_values(f"X.y=1;{item}")
