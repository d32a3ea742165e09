#include <cmath>

#include "common/command_line.h"
#include "common/corpus.h"
#include "common/fashion_mnist.h"
#include "common/loss_curve.h"
#include "common/run_folder.h"
#include "common/text.h"
#include "io/scratch.h"
#include "reel/io/checkpoint.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/testing.h"

namespace reel::testing {
namespace {

using namespace std::string_view_literals;

void parse(std::vector<const char*> words, const std::vector<example::Option>& options) {
  words.insert(words.begin(), "bin/program");
  example::CommandLine(static_cast<int>(words.size()), words.data()).parse("A test.", options);
}

TEST_CASE("a command line sets its variables, or names its mistake") {
  int64_t epochs = 4;
  double lr = 0;
  bool resume = false;
  std::string image;
  const std::vector<example::Option> options{{"--epochs", &epochs, "", 1},
                                             {"--lr", &lr, ""},
                                             {"--resume", &resume, ""},
                                             {.name = "IMAGE", .variable = &image, .help = "", .required = true}};
  parse({"--lr=1e-3", "a=b.jpg", "--resume", "--epochs", "7"}, options);
  CHECK_EQ(fmt::format("{} {} {} {}", epochs, lr, resume, image), "7 0.001 true a=b.jpg");
  CHECK_THROWS_WITH(parse({"x", "--epochs", "2.5"}, options), "--epochs takes a whole number, not \"2.5\"");
  CHECK_THROWS_WITH(parse({"x", "--epochs", "0"}, options), "--epochs must be at least 1, not 0");
  CHECK_THROWS_WITH(parse({"x", "--lr", "nan"}, options), "--lr takes a number, not \"nan\"");
  CHECK_THROWS_WITH(parse({"x", "--lr"}, options), "--lr: 1 required FLOAT missing");
  CHECK_THROWS_WITH(parse({"x", "--epoch=3"}, options), "The following argument was not expected: --epoch=3");
  CHECK_THROWS_WITH(parse({"x", "y"}, options), "The following argument was not expected: y");
  CHECK_THROWS_WITH(parse({}, options), "IMAGE is required");
}

TEST_CASE("a command line takes decimal numbers, empty text, and the last of a repeated option") {
  int64_t seed = 0;
  std::string prompt = "default";
  const std::vector<example::Option> options{{"--seed", &seed, ""}, {"--prompt", &prompt, ""}};
  parse({"--seed", "3", "--prompt=", "--seed", "010"}, options);
  CHECK_EQ(seed, 10);
  CHECK_EQ(prompt, "");
  parse({"--prompt", "--seed"}, options);
  CHECK_EQ(prompt, "--seed");
  CHECK_THROWS_WITH(parse({"--seed", "99999999999999999999"}, options),
                    "--seed takes a whole number, not \"99999999999999999999\"");
}

TEST_CASE("an example's exit status tells a failure from a wrong command line") {
  const auto status = [](std::vector<const char*> words) {
    words.insert(words.begin(), "bin/program");
    return example::run(static_cast<int>(words.size()), words.data(), [](const example::CommandLine& command_line) {
      bool fails = false;
      command_line.parse("A test.", {{"--fail", &fails, ""}});
      if (fails) throw Error("failed on request");
    });
  };
  CHECK_EQ(status({}), 0);
  CHECK_EQ(status({"--fail", "--help"}), 0);
  CHECK_EQ(status({"--fail"}), 1);
  CHECK_EQ(status({"--fail=no"}), 2);
}

TEST_CASE("text reads the same however it was saved") {
  const Scratch scratch;
  const auto read = [&](std::string_view bytes) { return example::read_utf8(scratch.write("a.txt", bytes), ""); };
  for (const std::string_view bytes : {"\xC3\xA9\nx"sv, "\xEF\xBB\xBF\xC3\xA9\r\nx"sv, "\xC3\xA9\rx"sv,
                                       "\xFF\xFE\xE9\0\r\0\n\0x\0"sv, "\xFE\xFF\0\xE9\0\n\0x"sv}) {
    CHECK_EQ(read(bytes), "\xC3\xA9\nx");
  }
  CHECK_REFUSES(read("caf\xE9 au lait"), "a.txt", "byte 3", "UTF-8");
  CHECK_REFUSES(read("a\0b\0"sv), "a.txt", "zero bytes");
  CHECK_REFUSES(read(""), "a.txt", "empty");
  CHECK_REFUSES(example::read_utf8(scratch.path("none.txt"), "Get one."), "none.txt", "Get one.");
}

DEVICE_TEST("a corpus gives windows and the characters that follow") {
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 30; ++i) text += "ab\xC3\xA9";
  const example::CharacterCorpus corpus(scratch.write("a.txt", text));
  CHECK_EQ(corpus.vocabulary_size(), 3);
  CHECK_VALUES(corpus.encode("\xC3\xA9"
                             "ab"),
               {2, 0, 1});
  CHECK_EQ(corpus.decode(tensor({1, 2})), "b\xC3\xA9");
  const example::TextBatch batch = corpus.sample(200, 8);
  CHECK_EQ(batch.inputs.shape(), Shape{200, 8});
  CHECK(equal(batch.targets, (batch.inputs + 1) % 3));
  const std::vector<example::TextBatch> validation = corpus.validation_batches(3, 2);
  REQUIRE_EQ(validation.size(), 2);
  CHECK_VALUES(validation[0].inputs, {0, 1, 2, 0, 1, 2});
  CHECK_VALUES(validation[1].targets, {1, 2});
  CHECK_REFUSES(corpus.sample(1, 9), "a.txt", "90 characters", "100");
  CHECK_REFUSES(corpus.encode("abc"), "\"c\"", "a.txt");
}

DEVICE_TEST("a loss curve resumes through its run's checkpoint, and escapes its names") {
  const Scratch scratch;
  const auto run = [&](std::vector<const char*> words, int64_t until) {
    example::RunFolder folder(scratch.path("run"));
    parse(std::move(words), {folder.out_option(), folder.resume_option()});
    example::LossCurve curve;
    io::Checkpoint checkpoint(folder.checkpoint_path(), {{"curve", curve}});
    for (int64_t step = folder.start(checkpoint); step < until; ++step) {
      curve.add("a<\"b\">,&", step, tensor(0.5 + static_cast<double>(step + until)));
    }
    curve.add("test", until, double{NAN});
    checkpoint.save(until);
    curve.write(folder.path());
  };
  run({}, 1);
  run({"--resume"}, 2);
  CHECK_EQ(scratch.read("run/loss.csv"),
           "series,step,loss\n\"a<\"\"b\"\">,&\",0,1.5\n\"a<\"\"b\"\">,&\",1,3.5\ntest,1,nan\ntest,2,nan\n");
  const std::string svg = scratch.read("run/loss.svg");
  CHECK(svg.find(">a&lt;\"b\"&gt;,&amp;</text>") != std::string::npos);
  CHECK(svg.find("nan") == std::string::npos);

  const std::string saved = scratch.read("run/checkpoint.safetensors");
  run({}, 1);
  CHECK(scratch.read("run/previous.safetensors") == saved);
}

TEST_CASE("missing Fashion-MNIST files say how to get them") {
  CHECK_REFUSES(example::read_fashion_mnist(Scratch().path("none"), "train"), "train-images-idx3-ubyte.gz", "apt-get");
}

}  // namespace
}  // namespace reel::testing
