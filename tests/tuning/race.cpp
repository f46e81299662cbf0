#include "parity/harness.hpp"
#include "tuning/fixture.hpp"

namespace test {
namespace {

TEST_CASE_FIXTURE(ScriptedDevice,
                  "planning picks by estimate, and autotuning finds the fastest engine and knobs") {
  script.engines = {{.name = "hopeful", .seconds = 3},
                    {.name = "tiled", .seconds = 2, .estimate = 1, .knobs = "tile=8"},
                    {.name = "tiled", .seconds = 1, .estimate = 2, .knobs = "tile=16"}};
  const Plan guessed = open().plan(Graph::parse(kRelu));
  CHECK(engines_of(guessed) == Names{"arena/hopeful"});
  CHECK(guessed.origin().cache == CacheUse::off);
  CHECK(script.runs.empty());

  std::vector<Race> races;
  const Plan tuned = tune("x: f32[6,50]; y = exp(x)",
                          {.on_race = [&](const Race& race) { races.push_back(race); }});
  CHECK(tuned.steps()[0].knobs == "tile=16");
  REQUIRE(races.size() == 1);
  CHECK(races[0].op == "exp(f32[6,50]) at line 1");
  Floats times;
  for (const RaceEntrant& entrant : races[0].entrants)
    times.push_back(static_cast<float>(entrant.seconds));
  CHECK(times == Floats{1, 2, 3});
}

TEST_CASE_FIXTURE(ScriptedDevice,
                  "autotuning keeps the default unless another wins beyond the noise") {
  seconds = 3600;
  const auto wins_of_rival = [&](double time, double noise) {
    script.engines = {{.name = "incumbent"}, {.name = "rival", .seconds = time, .estimate = 1}};
    script.noise = noise;
    int wins = 0;
    for (int race = 0; race < 20; ++race) {
      clear_cache(folder.path("cache"));
      wins += winner() == "arena/rival" ? 1 : 0;
    }
    return wins;
  };
  CHECK(wins_of_rival(0.99, 0) == 0);
  CHECK(wins_of_rival(1, 0.5) == 0);
  CHECK(wins_of_rival(0.9, 0) == 20);
  CHECK(wins_of_rival(0.8, 0.5) == 20);
}

TEST_CASE_FIXTURE(ScriptedDevice,
                  "autotuning stops at its time budget, and drops slow candidates early") {
  script.engines = {{.name = "a"}, {.name = "b"}, {.name = "slow", .seconds = 50}};
  tune();
  const int fewest = script.runs["a"];
  CHECK(script.runs["slow"] < fewest);
  script.runs.clear();
  seconds = 3600;
  tune("x: f32[7]; y = relu(x)");
  CHECK(script.runs["a"] > 5 * fewest);
  CHECK(script.runs["slow"] < fewest);
}

TEST_CASE_FIXTURE(ScriptedDevice, "autotuning compares fused, unfused and decomposed candidates") {
  const std::string chain = "x: f32[9]; y = abs(exp(x) + x)";
  script.engines = {{.name = "fused", .seconds = 4, .fuses = true},
                    {.name = "single", .estimate = 1e-9}};
  CHECK(engines_of(open().plan(Graph::parse(chain))) == Names{"arena/fused"});
  script.engines[0].seconds = 10;
  script.engines[0].only_op = "exp";
  CHECK(engines_of(tune(chain)) == Names(3, "arena/single"));
  script.engines[0].seconds = 2;
  CHECK(engines_of(tune("x: f32[10]; y = abs(exp(x) + x)")) == Names{"arena/fused"});

  script.engines = {{.name = "own", .seconds = 5, .only_op = "relu"},
                    {.name = "parts", .only_op = "maximum"}};
  CHECK(winner() == "arena/parts");
}

TEST_CASE_FIXTURE(ScriptedDevice, "autotuning rejects a fast but faulty engine, and logs why") {
  const std::pair<Fault, const char*> faults[] = {
      {Fault::one_wrong_element, "elements are wrong; at "},
      {Fault::one_unwritten_element, "nan"},
      {Fault::wrong_by_a_little, "elements are wrong"},
      {Fault::writes_past_output, "writes outside an output"},
      {Fault::writes_input, "writes to an input"},
      {Fault::writes_past_workspace, "writes outside its workspace"},
      {Fault::fails_to_build, "it cannot be built"},
      {Fault::fails_to_run, "it broke down"},
  };
  // The first graph is checked in full against the reference, and the larger ones by sampling.
  for (const char* text : {"x: f32[6,50]; y = exp(x)", "x: f32[700,600]; y = exp(x)",
                           "a: f32[600,16]; b: f32[16,700]; y = a @ b"}) {
    for (const auto& [fault, reason] : faults) {
      for (const double estimate : {0, 2}) {
        INFO(std::string(text), ": ", std::string(reason));
        clear_cache(folder.path("cache"));
        script.engines = {{.name = "bad",
                           .seconds = 0.1,
                           .fault = fault,
                           .estimate = estimate,
                           .workspace_bytes = 100},
                          {.name = "good", .estimate = 1}};
        CHECK(winner(text) == "arena/good");
        CHECK(logged->said("arena/bad is out of the race"));
        CHECK(logged->said(reason));
        CHECK(logged->said("kbay plan --tune --backend arena:0"));
      }
    }
  }
}

TEST_CASE_FIXTURE(
    ScriptedDevice,
    "autotuning catches bugs in strided outputs, in later runs and shared by two candidates") {
  script.engines = {{.name = "bad", .seconds = 0.1, .fault = Fault::writes_between_elements},
                    {.name = "good", .estimate = 1}};
  CHECK(winner("x: f32[9]; y = exp(x); return y strides [2]") == "arena/good");
  script.engines[0].fault = Fault::fails_later;
  script.runs.clear();
  CHECK(winner() == "arena/good");
  script.engines[0].fault = Fault::one_wrong_element;
  script.engines.push_back({.name = "alike", .seconds = 0.2, .fault = Fault::one_wrong_element});
  CHECK(winner("x: f32[700,600]; y = exp(x)") == "arena/good");
}

TEST_CASE_FIXTURE(
    ScriptedDevice,
    "a last resort runs only if all others are rejected, and a failure lists every reason") {
  script.engines = {{.name = "usual", .seconds = 9},
                    {.name = "spare", .notes = KBAY_NOTE_LAST_RESORT},
                    {.name = "other", .only_op = "log"}};
  CHECK(winner("x: f32[5]; y = exp(x)") == "arena/usual");
  CHECK(script.runs["spare"] == 0);
  script.engines[0].fault = Fault::one_wrong_element;
  CHECK(winner("x: f32[6]; y = exp(x)") == "arena/spare");
  script.engines[1].fault = Fault::fails_to_run;
  for (const char* reason : {"arena/usual: 1 of 7 elements are wrong", "arena/spare: it broke down",
                             "arena/other: it runs only log"})
    CHECK_FAILS(tune("x: f32[7]; y = exp(x)"), reason);
}

TEST_CASE_FIXTURE(ScriptedDevice,
                  "autotuning catches bugs hidden by normal inputs, or appearing late") {
  const std::pair<Fault, const char*> faults[] = {
      {Fault::does_nothing, "x: f32[8,64]; y = sum(log(x), axes=[1])"},
      {Fault::clamps_at_six, "x: f32[300]; y = abs(x)"},
      {Fault::stops_later, "x: f32[301]; y = abs(x)"}};
  for (const auto& [fault, text] : faults) {
    script.runs.clear();
    script.engines = {{.name = "bad", .seconds = 0.1, .fault = fault, .fuses = true},
                      {.name = "good", .estimate = 1, .fuses = true}};
    CHECK_MESSAGE(winner(text) == "arena/good", std::string(text));
  }
  script.engines[0].fault = Fault::loses_nan;
  CHECK_FAILS(tune("x: f32[302]; y = abs(x)", {.engines = {"arena/bad"}}), "should be nan");
  script.engines[0].notes = KBAY_NOTE_INEXACT_SPECIALS;
  CHECK(winner("x: f32[302]; y = abs(x)", {.engines = {"arena/bad"}}) == "arena/bad");
}

TEST_CASE_FIXTURE(
    ScriptedDevice,
    "a wrong engine in a later step or a copy is rejected, and correct ones are not") {
  script.engines = {
      {.name = "bad", .seconds = 0.1, .fault = Fault::one_wrong_element, .fuses = true},
      {.name = "good", .estimate = 1}};
  CHECK(engines_of(tune("x: f32[9]; y = abs(exp(x))")) == Names(2, "arena/good"));
  CHECK(!logged->said("arena/good is out"));
  CHECK(engines_of(tune("x: f32[3,4]; y = exp(reshape(transpose(x), [12]))")) ==
        Names(2, "arena/good"));
}

TEST_CASE_FIXTURE(
    ScriptedDevice,
    "if the cached winner fails to build, planning picks an engine that was not rejected") {
  script.engines = {{.name = "bad", .fault = Fault::one_wrong_element},
                    {.name = "good", .estimate = 1},
                    {.name = "spare", .notes = KBAY_NOTE_LAST_RESORT}};
  CHECK(winner("x: f32[9]; y = exp(x)") == "arena/good");
  script.engines[1].fault = Fault::fails_to_build;
  CHECK(winner("x: f32[9]; y = exp(x)") == "arena/spare");
}

TEST_CASE_FIXTURE(ScriptedDevice,
                  "only named engines are autotuned, and deterministic mode does not autotune") {
  script.engines = {{.name = "a", .seconds = 3, .knobs = "k=1"},
                    {.name = "a", .seconds = 2, .estimate = 1, .knobs = "k=2"},
                    {.name = "c", .estimate = 2}};
  CHECK(winner() == "arena/c");
  CHECK(tune(kRelu, {.engines = {"arena/a"}}).steps()[0].knobs == "k=2");
  script.runs.clear();
  const Plan plan = tune(kRelu, {.deterministic = true});
  CHECK(engines_of(plan) == Names{"arena/a"});
  CHECK(plan.origin().cache == CacheUse::off);
  CHECK(script.runs.empty());
}

TEST_CASE("autotuning does not modify the caller's state") {
  const auto step = cpu().compile([](const Value& s) { return overwrite(s, relu(s) + 1); },
                                  {.tune = true, .race_seconds = 0});
  const Tensor state = floats({1, -2});
  step(state);
  CHECK(values(state) == Floats{2, 1});
}

TEST_CASE("autotuning includes third-party engines, and rejects a wrong one") {
  const Logged logged(
      {.plugin_paths = {plugin_path("good"), plugin_path("wrong")}, .cache_folder = ""});
  std::map<std::string, std::string> fates;
  const auto note = [&](const Race& race) {
    for (const RaceEntrant& entrant : race.entrants)
      fates[entrant.steps[0].engine] = entrant.rejection;
  };
  (void)logged.runtime.backend("cpu").plan(Graph::parse("x: f32[3000000]; y = relu(x)"),
                                           {.tune = true, .race_seconds = 0, .on_race = note});
  CHECK(fates.at("good/relu_good") == "");
  CHECK(fates.at("wrong/relu_wrong").find("at [2999999]") != std::string::npos);
}

TEST_CASE(
    "autotuning rejects no cpu engine on the parity cases, and tuned plans match the reference") {
  const ScopedVariable some("KBAY_TEST_EVERY", "3");
  for (const Backend& backend : {cpu(), sim()}) {
    const auto none_rejected = [&](const Race& race) {
      for (const RaceEntrant& entrant : race.entrants) {
        if (entrant.steps[0].engine.starts_with("cpu/"))
          CHECK_MESSAGE(entrant.rejection == "", race.op);
      }
    };
    for_each_case([&](const Case& row) {
      if (row.data == Data::special || (backend.name() != "cpu" && row.graph.size() % 8 != 0))
        return;
      const Layout layout = layouts_for(row)[row.graph.size() % layouts_for(row).size()];
      CHECK(run_case(backend, row, layout,
                     {.tune = true, .race_seconds = 0, .on_race = none_rejected})
                .failure == "");
    });
  }
}

}  // namespace
}  // namespace test
