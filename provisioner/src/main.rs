//! The `napbox` command.

fn main() -> std::process::ExitCode {
    napbox::run_command_line()
}
