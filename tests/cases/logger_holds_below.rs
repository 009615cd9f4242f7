// %% tags=["imports"]
:dep log = "0.4"
:dep env_logger = { version = "0.11", default-features = false }
env_logger::builder().filter_level(log::LevelFilter::Info).init();
// %% tags=["step:first"]
println!("{}", log::log_enabled!(log::Level::Info));
// %% tags=["step:second"]
log::info!("heard");
//= stdout = "true\n"
//= says = ["heard"]
//= separate = true
