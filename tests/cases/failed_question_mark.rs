// %% tags=["step:parse"]
let n: u8 = "many".parse()?;
//= fails = ["invalid digit", "cell 1:1:13"]
