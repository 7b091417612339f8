#include "engine/live_control.h"

#include <atomic>
#include <thread>

#include "base/error.h"
#include "engine/new_weights.h"
#include "tests/engine/tiny_files.h"
#include "tests/support/fails_with.h"
#include "tests/support/on_each_device.h"

namespace quire {
namespace {

using enum LiveControl::PauseMode;

const LiveControl::CheckWanted kPatiently = [] {};

// While it is on, each step that has its request is slow.
struct Brake final : RequestWatcher {
  bool may_leave_unread(std::size_t bytes) override {
    if (is_on && bytes > 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return true;
  }
  void generation_ended() override {}

  std::atomic<bool> is_on = true;
};

Request sampled(int max_tokens, std::vector<Token> prompt = random_tokens(20, 1)) {
  return {.prompts = {std::move(prompt)},
          .sampling = {.seed = 1},
          .max_tokens = max_tokens,
          .ignore_eos = true,
          .logprobs = 1};
}

// Adds at least `updates` updates to `answer`, or with 0, those that are there.
void read_on(RequestHandle& handle, Answer& answer, int updates) {
  do {
    for (const Update& update : handle.next(std::chrono::seconds(updates > 0 ? 1 : 0))) {
      --updates;
      answer.finish = update.finish;
      if (!update.token) continue;
      answer.tokens.push_back(update.token->id);
      answer.add(*update.token);
    }
  } while (updates > 0 && !handle.done());
}

// An engine on the first of two checkpoints.
struct Trained {
  explicit Trained(EngineOptions tiny)
      : options(std::move(tiny)),
        old_folder(save_tiny_checkpoint(files, options.model, 1)),
        new_folder(save_tiny_checkpoint(files, options.model, 2)),
        engine(load(old_folder), {.depth = 1}) {}

  LoadedModel load(const std::filesystem::path& folder) const {
    EngineOptions own = options;
    own.model = folder;
    own.load_format = LoadFormat::kAuto;
    if (!own.draft_model.empty()) own.draft_model = save_tiny_checkpoint(files, own.draft_model, 3);
    own.block_size = 16;
    own.max_num_seqs = 2;
    return load_model(own);
  }

  EngineOptions options;
  TempFolder files;
  std::filesystem::path old_folder;
  std::filesystem::path new_folder;
  Brake brake;
  StepLoop engine;
  LiveControl control{engine};
};

std::vector<EngineOptions> engines_to_update() {
  std::vector<EngineOptions> engines(4, tiny_options());
  engines[1].model = tiny_hybrid_model();
  engines[2].draft_model = tiny_draft_model();
  engines[3].model = tiny_expert_model();
  engines[3].quantization = Quantization::kInt8;
  return engines;
}

TEST(LiveUpdate, RequestsThatHaveBegunEndWithTheOldWeightsAndTheOthersGetTheNew) {
  for (const EngineOptions& options : engines_to_update()) {
    Trained model(options);
    StepLoop fresh(model.load(model.new_folder));
    Request many = sampled(8);
    many.n = 5;  // Most wait for a slot.
    const std::vector<Answer> with_old = collect(model.engine.submit(many));

    RequestHandle begun = model.engine.submit(many, {}, &model.brake);
    while (model.engine.stats().running_sequences == 0 && model.engine.stats().generated_tokens < 80) {
      std::this_thread::yield();
    }
    // These may begin before the update, or not.
    RequestHandle late[] = {model.engine.submit(many), model.engine.submit(many), model.engine.submit(many)};
    EXPECT_EQ(model.control.update_weights(model.new_folder, kPatiently), fresh.info().fingerprint);
    RequestHandle after = model.engine.submit(many);

    const std::map<std::string, std::vector<Answer>> wanted{
        {model.engine.info().fingerprint, with_old}, {fresh.info().fingerprint, collect(fresh.submit(many))}};
    const auto checked_fingerprint = [&](RequestHandle& handle) {
      const std::vector<Answer> answers = collect(handle);
      for (int i = 0; i < many.n; ++i) expect_same(answers.at(i), wanted.at(handle.fingerprint()).at(i));
      return handle.fingerprint();
    };
    EXPECT_EQ(checked_fingerprint(begun), model.engine.info().fingerprint);
    for (RequestHandle& handle : late) checked_fingerprint(handle);
    EXPECT_EQ(checked_fingerprint(after), fresh.info().fingerprint);
    EXPECT_NE(with_old[0].logprobs, wanted.at(fresh.info().fingerprint)[0].logprobs);
  }
}

TEST(LiveUpdate, AKeptRequestGoesOnAsIfItsTokensWereAPromptForTheNewWeights) {
  for (const EngineOptions& options : engines_to_update()) {
    Trained model(options);
    RequestHandle kept = model.engine.submit(sampled(1000), {}, &model.brake);
    Answer before;
    read_on(kept, before, 3);
    model.control.pause(kKeep, kPatiently);
    read_on(kept, before, 0);
    const std::string fingerprint = model.control.update_weights(model.new_folder, kPatiently);
    EXPECT_TRUE(kept.next(std::chrono::milliseconds(20)).empty());
    model.control.resume();
    Answer after;
    read_on(kept, after, 3);
    EXPECT_EQ(kept.fingerprint(), model.engine.info().fingerprint + "+" + fingerprint);

    std::vector<Token> prompt = random_tokens(20, 1);
    prompt.insert(prompt.end(), before.tokens.begin(), before.tokens.end());
    StepLoop fresh(model.load(model.new_folder));
    expect_same(after, generate(fresh, sampled(static_cast<int>(after.tokens.size()), prompt)));
  }
}

TEST(LiveUpdate, ABadFolderLeavesTheOldWeightsServing) {
  Trained model(tiny_options());
  const Answer before = generate(model.engine, sampled(4));
  const std::string good = read_file(model.new_folder / "model.safetensors");
  const auto expect_refusal = [&](const std::filesystem::path& folder, const char* words) {
    EXPECT_THAT([&] { model.control.update_weights(folder, kPatiently); }, fails_with(words));
    const Answer again = generate(model.engine, sampled(4));
    expect_same(again, before);
    EXPECT_GT(again.cached_tokens, 0);
  };
  const std::filesystem::path file = model.new_folder / "model.safetensors";
  model.files.write(file, good.substr(0, good.size() - 2) + "\x80\xff");
  expect_refusal(model.new_folder, "NaN or infinity");
  model.files.write(file, good.substr(0, good.size() - 2));
  expect_refusal(model.new_folder, "model.safetensors");
  expect_refusal(save_tiny_checkpoint(model.files, tiny_draft_model(), 3), "the running model's shape");
  expect_refusal(tiny_adapter(model.old_folder, 4, 1), "holds an adapter");
}

TEST(LiveUpdate, OneThatIsGivenUpChangesNothing) {
  Trained model(tiny_options());
  const Answer before = generate(model.engine, sampled(4));
  RequestHandle endless = model.engine.submit(sampled(1000), {}, &model.brake);
  Answer partial;
  read_on(endless, partial, 1);
  EXPECT_THAT([&] { model.control.update_weights(model.new_folder, [] { fail("hung up"); }); },
              fails_with("hung up"));
  expect_same(generate(model.engine, sampled(4)), before);
}

TEST(LiveUpdate, AFolderThatChangesAfterItsCheckLeavesTheOldWeightsServing) {
  for (const bool hides_the_change : {false, true}) {
    Trained model(tiny_options());
    const Answer before = generate(model.engine, sampled(4));
    RequestHandle endless = model.engine.submit(sampled(1000), {}, &model.brake);
    Answer partial;
    read_on(endless, partial, 1);
    const std::filesystem::path file = model.new_folder / "model.safetensors";
    const auto saved = last_write_time(file);
    const auto save_again = [&] {
      model.files.write(file,
                        read_file(save_tiny_checkpoint(model.files, model.old_folder, 3) / file.filename()));
      last_write_time(file, saved + std::chrono::seconds(hides_the_change ? 0 : 1));
      endless.cancel(0);
    };
    EXPECT_THAT([&] { model.control.update_weights(model.new_folder, save_again); },
                fails_with(hides_the_change ? "since it was read" : "since it was checked"));
    expect_same(generate(model.engine, sampled(4)), before);
  }
}

TEST(LiveUpdate, AFileThatIsCutShortUnderItIsAnErrorAndNoSignal) {
  Trained model(tiny_options());
  NewWeights weights(model.engine.model(), model.new_folder, LoadFormat::kAuto);
  resize_file(model.new_folder / "model.safetensors", 0);
  EXPECT_THAT([&] { weights.rehearse(); }, fails_with("cut short"));
}

TEST(LivePause, WaitingAfterKeepingLetsTheKeptRequestsFinish) {
  Trained model(tiny_options());
  RequestHandle kept = model.engine.submit(sampled(30), {}, &model.brake);
  Answer answer;
  read_on(kept, answer, 1);
  model.control.pause(kKeep, kPatiently);
  model.control.pause(kWait, kPatiently);
  read_on(kept, answer, 0);
  EXPECT_EQ(answer.finish, FinishReason::kLength);
}

TEST(LivePause, AbortsWhatIsOpenAndHoldsWhatIsNew) {
  Trained model(tiny_options());
  Request many = sampled(1000);
  many.n = 3;
  RequestHandle open = model.engine.submit(many, {}, &model.brake);
  Answer partial;
  read_on(open, partial, 1);
  model.control.pause(kAbort, kPatiently);
  const std::vector<Answer> answers = collect(open);
  ASSERT_EQ(answers.size(), 3);
  for (const Answer& answer : answers) EXPECT_EQ(answer.finish, FinishReason::kAbort);
  EXPECT_EQ(model.engine.stats().kv_cache_usage, 0);

  model.control.resume();
  model.control.pause(kWait, kPatiently);
  RequestHandle held = model.engine.submit(sampled(4));
  model.engine.submit(sampled(4));  // Its cancellation is seen during the pause.
  while (model.engine.stats().waiting_sequences != 1) std::this_thread::yield();
  EXPECT_TRUE(held.next(std::chrono::milliseconds(20)).empty());
  model.control.resume();
  EXPECT_EQ(collect(held).at(0).finish, FinishReason::kLength);
}

TEST(LivePause, ResettingThePrefixCacheLeavesRunningRequestsAlone) {
  for (const EngineOptions& options : engines_to_update()) {
    Trained model(options);
    const Request other = sampled(2, random_tokens(40, 2));
    generate(model.engine, other);
    ASSERT_GT(generate(model.engine, other).cached_tokens, 0);
    RequestHandle running = model.engine.submit(sampled(40), {}, &model.brake);
    Answer answer;
    read_on(running, answer, 1);
    model.engine.reset_prefix_cache();
    model.brake.is_on = false;
    EXPECT_EQ(generate(model.engine, other).cached_tokens, 0);
    read_on(running, answer, 40);
    expect_same(answer, generate(model.engine, sampled(40)));
  }
}

TEST(LiveSleep, WeightsThatWereDroppedComeBackOnlyAsTheyWere) {
  Trained model(tiny_options());
  model.control.sleep(/*drops_weights=*/true);
  std::filesystem::copy_file(model.new_folder / "model.safetensors", model.old_folder / "model.safetensors",
                             std::filesystem::copy_options::overwrite_existing);
  RequestHandle waiting = model.engine.submit(sampled(4));
  EXPECT_THAT([&] { model.control.wake({}); }, fails_with("has changed"));
  EXPECT_TRUE(model.control.is_sleeping());
  model.control.update_weights(model.new_folder, kPatiently);
  EXPECT_FALSE(model.control.is_sleeping());
  StepLoop fresh(model.load(model.new_folder));
  expect_same(collect(waiting).at(0), generate(fresh, sampled(4)));
}

using LiveDevice = OnEachDevice;

TEST_P(LiveDevice, GivesTheSameBitsAfterSleepAndThoseOfAFreshStartAfterAnUpdate) {
  EngineOptions options = tiny_options(GetParam().device);
  options.lora_modules = {{"a", tiny_adapter(options.model, 4, 1)}};
  Trained model(options);
  Request request = sampled(2, random_tokens(17, 1));
  request.adapter = "a";
  const Answer before = generate(model.engine, request);
  for (const bool drops_weights : {false, true}) {
    model.control.sleep(drops_weights);
    model.control.wake({});
    expect_same(generate(model.engine, request), before);
  }
  model.control.sleep(/*drops_weights=*/true);
  model.control.wake({.cache = false});
  model.control.update_weights(model.new_folder, kPatiently);
  EXPECT_TRUE(model.control.is_sleeping());
  model.control.wake({.weights = false});
  StepLoop fresh(model.load(model.new_folder));
  expect_same(generate(model.engine, request), generate(fresh, request));
}

INSTANTIATE_ON_EACH_DEVICE(LiveDevice);

}  // namespace
}  // namespace quire
