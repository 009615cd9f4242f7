// %% tags=["imports"]
:dep semver = { version = "1", features = ["serde"] }
kale::store_with_serde!(semver::Version);
// %% tags=["step:make"]
let version = semver::Version::parse("1.2.3-rc.1")?;
// %% tags=["step:show"]
println!("{version}");
// %% tags=["step:make_other"]
let wanted = semver::VersionReq::parse("^1")?;
// %% tags=["step:show_other"]
println!("{wanted}");
//= stdout = "1.2.3-rc.1\n^1\n"
//= joined = [["make_other", "show_other"]]
//= says = ["store_with_serde!"]
