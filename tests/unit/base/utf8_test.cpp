#include "base/utf8.h"

#include <gtest/gtest.h>

namespace subito {
namespace {

TEST(Utf8, KeepsCodesOfEveryLength) {
  const std::string text("a\0\xc3\xa9\xe6\xa8\xa1\xf0\x9f\x98\x80", 11);
  const std::u32string codes{U'a', 0, 0xe9, 0x6a21, 0x1f600};
  EXPECT_TRUE(decode_utf8(text) == codes);
  EXPECT_EQ(encode_utf8(codes), text);
}

TEST(Utf8, RefusesWhatIsNotUnicode) {
  for (const char* text : {"\x80", "a\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_FALSE(decode_utf8(text).has_value()) << testing::PrintToString(text);
  }
  for (const char32_t code : {0xd800U, 0x110000U, 0xffffffffU}) {
    EXPECT_EQ(encode_utf8({&code, 1}), std::nullopt);
  }
}

}  // namespace
}  // namespace subito
