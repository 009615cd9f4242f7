// %% tags=["step:make"]
struct Point<T> { x: T }
let point = Point { x: 9.0 };
let pairs = vec![(2, 16.0)];
let scale = 4.0;
// %% tags=["step:use_them"]
let roots: Vec<_> = pairs.iter().map(|(n, x)| (n.pow(2), x.sqrt())).collect();
println!("{} {roots:?} {}", point.x.sqrt(), (&scale * 4.0).sqrt());
//= stdout = "3 [(4, 4.0)] 4\n"
//= separate = true
