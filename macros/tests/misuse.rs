//! The one sentence that `#[task]` has for each way of misusing it.

#[test]
fn misuse_is_one_sentence_at_the_right_token() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
