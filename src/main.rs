//! The `rankwise` command.

fn main() -> std::process::ExitCode {
    rankwise::cli::main()
}
