// The fusenorm command: its arguments, its help and its exit status. The one file with CLI11.

#include <CLI/CLI.hpp>
#include <charconv>
#include <climits>
#include <cstdio>
#include <new>

#include "fusenorm/fusenorm.hpp"
#include "fusenorm/product.h"
#include "runtime/hosts/cli/commands.h"
#include "runtime/system/command.h"

namespace fusenorm::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

void Info(fusenorm_pool* pool) {
  std::printf("version:  %s\ncompiled:", fusenorm_version());
  int supported = 0;
  for (size_t i = 0; const char* name = fusenorm_compiled_target(i, &supported); ++i) {
    std::printf("%s %s%s", i == 0 ? "" : ",", name, supported != 0 ? "" : " (not on this CPU)");
  }
  std::printf("\ntarget:   %s\nthreads:  %zu\n", std::string(TargetName()).c_str(),
              fusenorm_pool_threads(pool));
  const char* kernel = nullptr;
  Check(fusenorm_product_kernel(FUSENORM_Q8_0, &kernel));
  std::printf("int8:     %s\n", kernel);
}

// Rewrites a count without its leading zeros, which CLI11 would take for octal.
CLI::Validator DecimalCount() {
  const auto rewrite = [](std::string& text) -> std::string {
    int count = 0;
    const char* end = text.data() + text.size();
    const std::from_chars_result result = std::from_chars(text.data(), end, count);
    if (result.ec != std::errc{} || result.ptr != end || count < 0) {
      return text + " is not a whole number from 0 to " + std::to_string(INT_MAX);
    }
    text = std::to_string(count);
    return "";
  };
  return {rewrite, ""};
}

// A string whose absence differs from "", which an unset shell variable gives.
CLI::Option* AddOptional(CLI::App* command, const std::string& name,
                         std::optional<std::string>& value, const std::string& help) {
  return command->add_option_function<std::string>(
      name, [&value](const std::string& text) { value = text; }, help);
}

void DescribeNorm(CLI::App* norm, NormOptions& options) {
  norm->add_option("input", options.input, "A .npy array of any rank and numeric type")
      ->required()
      ->type_name("IN.npy");
  norm->add_option("-o,--output", options.output, "Receives float32 of the input's shape")
      ->required()
      ->type_name("OUT.npy");
  norm->add_option("--kind", options.kind, "LayerNorm (the default) or RMSNorm")
      ->check(CLI::IsMember({"layer", "rms"}));
  AddOptional(norm, "--weight", options.weight, "Scale, as long as the last axis")
      ->type_name("F.npy");
  AddOptional(norm, "--bias", options.bias, "Shift, as long as the last axis")->type_name("F.npy");
  AddOptional(norm, "--residual", options.residual, "Added first; of the input's shape")
      ->type_name("F.npy");
  norm->add_option_function<float>(
          "--eps", [&options](float eps) { options.eps = eps; },
          "Added to the variance; by default 1e-5 for layer and 1e-6 for rms")
      ->check(CLI::Validator(CLI::Number).description(""));
  norm->footer("Example:\n  fusenorm norm x.npy -o y.npy --kind rms --weight gamma.npy");
}

void AddModel(CLI::App* command, std::string& folder, std::optional<std::string>& weights) {
  command->add_option("model", folder, "A Hugging Face folder: config.json and safetensors")
      ->required()
      ->type_name("MODEL_DIR");
  AddOptional(command, "--weights", weights, "Quantize while loading: faster, and less accurate")
      ->check(CLI::IsMember({"q8_0"}));
}

constexpr const char* kIdsHelp = "One sequence of token ids: a list, or a .npy file";
constexpr const char* kIdsType = "1,2,3|IDS.npy";

void DescribeRun(CLI::App* run, RunOptions& options) {
  AddModel(run, options.folder, options.weights);
  CLI::Option* ids = AddOptional(run, "--ids", options.ids, kIdsHelp)->type_name(kIdsType);
  AddOptional(run, "-o,--output", options.output,
              "Receives float32 [tokens, vocabulary] logits, or an encoder's [tokens, hidden]")
      ->type_name("OUT.npy")
      ->needs(ids);
  run->add_flag("--profile", options.profile, "Print the time by op, and the norms' share")
      ->needs(ids);
  run->add_flag("--no-fuse", options.no_fuse, "Keep adds, norms and quantizing apart; same output");
  run->add_flag("--dump-graph", options.dump_graph, "Print the graph, one op a line");
  run->footer("Example:\n  fusenorm run gpt2/ --ids 15496,11,995 -o logits.npy --profile");
  run->callback([&options] {
    if (options.output || options.profile || options.dump_graph) return;
    throw CLI::RequiredError(options.ids ? "-o,--output" : "--ids");
  });
}

void DescribeGenerate(CLI::App* generate, GenerateOptions& options) {
  AddModel(generate, options.folder, options.weights);
  generate->add_option("--ids", options.ids, kIdsHelp)->required()->type_name(kIdsType);
  generate->add_option("-n,--tokens", options.tokens, "The most tokens to add; 32 by default")
      ->transform(DecimalCount());
  generate->footer(
      "Prints the new ids with commas, and tokens/s on standard error.\n"
      "An end-of-sequence id is printed and ends the list, and standard error says so.\n\n"
      "Example:\n  fusenorm generate gpt2/ --ids 15496,11,995 -n 32");
}

int Main(const std::vector<std::string>& arguments) {
  CLI::App app("Fused LayerNorm and RMSNorm kernels, and a transformer executor that uses them.",
               "fusenorm");
  app.set_version_flag("--version", fusenorm_version());
  app.require_subcommand(0, 1);
  int threads = 0;
  const auto add_threads = [&threads](CLI::App* command) {
    command->add_option("--threads", threads, "Threads to use; 0, the default, means every core")
        ->transform(DecimalCount());
    return command;
  };
  const auto add_command = [&](const char* name, const char* help) {
    return add_threads(app.add_subcommand(name, help));
  };
  add_threads(&app);
  CLI::App* info = add_command("info", "Show the SIMD targets, the one chosen, and the threads");
  CLI::App* demo = add_command("demo", "Time the kernels and the prebuilt blocks; needs no files");
  CLI::App* norm = add_command("norm", "Normalize the last axis of a .npy array");
  CLI::App* run = add_command("run", "Run a model on token ids");
  CLI::App* generate = add_command("generate", "Continue token ids greedily with a decoder");
  NormOptions norm_options;
  RunOptions run_options;
  GenerateOptions generate_options;
  DescribeNorm(norm, norm_options);
  DescribeRun(run, run_options);
  DescribeGenerate(generate, generate_options);
  app.footer(
      "`fusenorm SUBCOMMAND --help` lists a subcommand's options. The environment\n"
      "variable FUSENORM_TARGET picks one of the SIMD targets that `info` lists.");
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));  // As CLI11 takes them.
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kBadUsage;
  }

  TargetName();  // A bad FUSENORM_TARGET fails here, before any output.
  const ThreadPool pool(threads);
  if (info->parsed()) Info(pool);
  if (demo->parsed()) Demo(pool);
  if (norm->parsed()) Normalize(norm_options, pool);
  if (run->parsed()) RunModel(run_options, pool);
  if (generate->parsed()) Generate(generate_options, pool);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
  return 0;
}

}  // namespace
}  // namespace fusenorm::cli

int main(int argc, char** argv) {
  try {
    return fusenorm::cli::Main(fusenorm::StartCommand(argc, argv));
  } catch (const std::bad_alloc&) {
    std::fputs("fusenorm: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fusenorm: %s\n", error.what());
  }
  return fusenorm::cli::kFailed;
}
